"""Group a shell script's tokens into commands, choices and functions.

The grammar is lenient, since only the shell can judge a script: a stray token is passed over.
"""

from msgspec import Struct

from glucli.errors import InputError
from glucli.formats.text.shell.words import Token, Word
from glucli.limits import MAX_NESTING


class Command(Struct, frozen=True):
    words: list[Word]


class Pattern(Struct, frozen=True):
    """The test of one arm of a `case`."""

    subject: Word
    globs: list[Word]


class Choice(Struct, frozen=True):
    """The first arm whose test holds is run. An empty test always holds."""

    arms: "list[tuple[Steps, Steps]]"


class Function(Struct, frozen=True):
    name: str
    body: "Steps"


Step = Command | Pattern | Choice | Function
Steps = list[Step]

_UNDECIDED: Steps = [Command([])]
_READ = Word("read", ())


class Parser:
    def __init__(self, file: str, tokens: list[Token]) -> None:
        self.file = file
        self.tokens = tokens[::-1]
        self.depth = 0

    def steps(self, *closers: str) -> Steps:
        """Read up to one of `closers`, and leave it to be taken."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise InputError(self.file, f"nested more than {MAX_NESTING} levels deep")
        steps: Steps = []
        while self.tokens and self._next() not in closers:
            steps += self._chain()
        self.depth -= 1
        return steps

    def _next(self, ahead: int = 1) -> str:
        token = self.tokens[-ahead] if len(self.tokens) >= ahead else ""
        return token if isinstance(token, str) else token.raw

    def _take(self, *texts: str) -> bool:
        if found := self._next() in texts:
            self.tokens.pop()
        return found

    def _through(self, closer: str) -> Steps:
        steps = self.steps(closer)
        self._take(closer)
        return steps

    def _skip_lines(self) -> None:
        while self._take("\n"):
            pass

    def _chain(self) -> Steps:
        """Read `a && b || c`. Past its first link, what runs is left undecided."""
        steps = self._step()
        if self._next() in ("&&", "||"):
            succeeded = self.tokens.pop() == "&&"
            self._skip_lines()
            then = self._step()
            steps = [Choice([(steps, then)] if succeeded else [(steps, []), ([], then)])]
        while self._take("&&", "||"):
            self._skip_lines()
            steps.append(Choice([(_UNDECIDED, self._step())]))
        return steps

    def _step(self) -> Steps:
        if self._take("if"):
            return [self._if()]
        if self._take("case"):
            return [self._case()]
        if self._next() in ("for", "select", "while", "until"):
            return self._loop()
        if self._take("{"):
            return self._through("}")
        if self._take("("):
            return self._through(")")
        if self._take("function") or (self._next(2), self._next(3)) == ("(", ")"):
            return [self._function()]
        if words := self._words():
            return [Command(words)]
        del self.tokens[-1:]
        return []

    def _words(self) -> list[Word]:
        words = []
        while self.tokens:
            token = self.tokens[-1]
            if isinstance(token, Word):
                words.append(token)
            elif "<" in token or ">" in token:
                del self.tokens[-1:]  # A redirection, whose target goes with it.
            else:
                break
            del self.tokens[-1:]
        return words

    def _if(self) -> Choice:
        arms: list[tuple[Steps, Steps]] = []
        while not arms or self._take("elif"):
            arms.append((self._through("then") or _UNDECIDED, self.steps("elif", "else", "fi")))
        if self._take("else"):
            arms.append(([], self.steps("fi")))
        self._take("fi")
        return Choice(arms)

    def _case(self) -> Choice:
        subject = (*self._words_until("in"), Word("", ()))[0]
        arms: list[tuple[Steps, Steps]] = []
        self._skip_lines()
        while self.tokens and not self._take("esac"):
            pattern = Pattern(subject, self._words_until(")"))
            arms.append(([pattern], self.steps(";;", ";&", ";;&", "esac")))
            self._take(";;", ";&", ";;&")
            self._skip_lines()
        return Choice(arms)

    def _words_until(self, closer: str) -> list[Word]:
        passed: list[Token] = []
        while self.tokens and not self._take(closer):
            passed.append(self.tokens.pop())
        return [token for token in passed if isinstance(token, Word)]

    def _loop(self) -> Steps:
        """Unroll a loop twice, which shows every value that changes from round to round."""
        if self._take("for", "select"):
            head: Steps = [Command([_READ, *self._words_until("do")[:1]])]
        else:
            self.tokens.pop()
            head = self._through("do")
        body = self._through("done")
        return [*head, Choice([(_UNDECIDED, [*body, Choice([(_UNDECIDED, body)])])])]

    def _function(self) -> Function:
        name = self._next()
        del self.tokens[-1:]
        if (self._next(), self._next(2)) == ("(", ")"):
            del self.tokens[-2:]
        self._skip_lines()
        return Function(name, self._through("}") if self._take("{") else [])
