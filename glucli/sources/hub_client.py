"""Requests to the Hub, made with huggingface_hub's session, token, endpoint and offline switch."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import call
from typing import TypeVar

from huggingface_hub import HfApi, constants, errors, get_session
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    hf_raise_for_status,
    httpx,
)

from glucli import __version__
from glucli.errors import InputError
from glucli.sources.background import in_background
from glucli.sources.hub_id import HubId

T = TypeVar("T")

_LOG_IN = "run hf auth login or set HF_TOKEN"
_CAUSES: dict[type[Exception], str] = {
    # The first that fits is taken: a gated repository is a kind of missing one.
    errors.GatedRepoError: f"a gated repository; accept its terms on the Hub, then {_LOG_IN}",
    errors.DisabledRepoError: "the Hub has disabled this repository",
    errors.RepositoryNotFoundError: f"no such repository on the Hub (if it is private, {_LOG_IN})",
    errors.RevisionNotFoundError: "the repository has no such branch, tag or commit",
    errors.RemoteEntryNotFoundError: "the repository has no such file",
    errors.OfflineModeIsEnabled: "not in the Hub's cache, and HF_HUB_OFFLINE is set",
    errors.HFValidationError: "not a valid Hub id",
    httpx.TimeoutException: "the Hub did not answer in time",
    TimeoutError: "the Hub did not answer in time; HF_HUB_DOWNLOAD_TIMEOUT allows it more",
    httpx.TooManyRedirects: "the Hub redirects in a loop",
}
_STATUSES = {
    401: f"the repository is private or missing, or the token is wrong; {_LOG_IN}",
    403: f"the Hub refused access; if the repository is private or gated, {_LOG_IN}",
    404: "not found on the Hub",
}
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-\d+/(\d{1,19})")
# What huggingface_hub retries, and after what waits. A connection that can't be made at all is
# left out: with no network, a mistyped path should not take half a minute.
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_DROPPED = (httpx.TimeoutException, httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)
_RETRY_WAITS = (1, 2, 4, 8, 8)
_MOST_SECONDS_RETRYING = 25
_TIMEOUTS_TO_A_DEADLINE = 3


class NoVerdictError(InputError):
    """The Hub gave no verdict on the request, so a cached copy may stand in."""


def list_repository(hub_id: HubId) -> tuple[str, list[str]]:
    """Return the commit that the revision points to, and its files."""
    api = HfApi(library_name="glucli", library_version=__version__)
    ask = partial(
        api.model_info, revision=hub_id.revision, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
    )
    try:
        info = _persisting(str(hub_id), partial(ask, hub_id.repository))
    except (ValueError, LookupError, TypeError, AttributeError):
        cause = f"{constants.ENDPOINT} did not answer as a Hub does"
        raise NoVerdictError(hub_id, cause) from None
    commit = info.sha or hub_id.revision or constants.DEFAULT_REVISION
    return commit, [file.rfilename for file in info.siblings or ()]


def fetch_text(name: str, url: str, limit: int) -> bytes:
    """Return a whole file, but stop reading once it passes `limit` bytes."""
    return _get(name, url, {}, lambda response: _body(response, limit + 1))


def fetch_range(name: str, url: str, offset: int, length: int) -> tuple[bytes, int]:
    """Return part of a file and the file's size, without ever taking more than was asked for."""

    def take(response: httpx.Response) -> tuple[bytes, int]:
        start, size = _extent(response, length)
        if start != offset:
            cause = "the server ignores range requests, and glu will not download the weights"
            raise InputError(name, f"{cause}; fetch them with hf download, and name the folder")
        wanted = max(0, min(length, size - offset))
        body = _body(response, wanted) if wanted else b""
        if len(body) < wanted:
            raise InputError(name, "the server sent less than was asked for")
        return body, size

    headers = {"Range": f"bytes={offset}-{offset + length - 1}", "Accept-Encoding": "identity"}
    return _get(name, url, headers, take)


def _extent(response: httpx.Response, length: int) -> tuple[int | None, int]:
    """Return where the body starts in its file, if it is no more than was asked, and the size."""
    if response.status_code == 416:  # Only an empty file has no first range.
        return 0, 0
    if part := _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", "")):
        return int(part[1]), int(part[2])
    size = int(response.headers.get("Content-Length", length + 1))
    return 0 if size <= length else None, size


def _body(response: httpx.Response, most: int) -> bytes:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > most:
            break
    return bytes(body[:most])


def _get(name: str, url: str, headers: dict[str, str], take: Callable[[httpx.Response], T]) -> T:
    def attempt() -> T:
        # The client drops the token when a redirect leads to another host.
        sent = build_hf_headers(library_name="glucli", library_version=__version__) | headers
        timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
        with get_session().stream("GET", url, headers=sent, timeout=timeout) as response:
            if response.status_code != 416:
                hf_raise_for_status(response)
            return take(response)

    return _persisting(name, attempt)


def _persisting(name: str, attempt: Callable[[], T]) -> T:
    """Retry a passing fault until a deadline, which also ends an answer that only trickles."""
    # The library's own retries log to stderr, and wait for as long as the server tells them to.
    start = time.monotonic()
    deadline = start + _TIMEOUTS_TO_A_DEADLINE * constants.HF_HUB_DOWNLOAD_TIMEOUT
    last_try = min(deadline, start + _MOST_SECONDS_RETRYING)

    def in_time() -> T:
        return next(in_background(call, [attempt], timeout=deadline - time.monotonic()))

    with _asking(name):
        for backoff in _RETRY_WAITS:
            try:
                return in_time()
            except httpx.HTTPError as error:
                wait = _wait_asked(error) or backoff
                passing = _status(error) in _PASSING_STATUSES or isinstance(error, _DROPPED)
                if not passing or time.monotonic() + wait >= last_try:
                    raise
            time.sleep(wait)
        return in_time()


def _wait_asked(error: Exception) -> int | None:
    if not isinstance(error, errors.HfHubHTTPError):
        return None
    headers = error.response.headers
    wait = re.fullmatch(r"(\d{1,9})", headers.get("Retry-After", ""))
    if not wait and _status(error) == 429:
        wait = re.search(r"\bt=(\d{1,9})", headers.get("RateLimit", ""))
    return int(wait[1]) if wait else None


@contextmanager
def _asking(name: str) -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, httpx.InvalidURL, OSError, errors.HFValidationError) as error:
        verdict = 400 <= _status(error) < 500 and _status(error) not in _PASSING_STATUSES
        raise (InputError if verdict else NoVerdictError)(name, _cause(error)) from None


def _status(error: Exception) -> int:
    return error.response.status_code if isinstance(error, errors.HfHubHTTPError) else 0


def _cause(error: Exception) -> str:
    if cause := next((text for kind, text in _CAUSES.items() if isinstance(error, kind)), None):
        return cause
    if not isinstance(error, errors.HfHubHTTPError):
        return f"can't reach the Hub at {constants.ENDPOINT}: {' '.join(str(error).split())}"
    status = error.response.status_code
    if status != 429:
        return _STATUSES.get(status, f"the Hub answered with HTTP {status}; try again later")
    when = f"in {wait} s" if (wait := _wait_asked(error)) else "later"
    return f"the Hub's rate limit is reached; try again {when}, or {_LOG_IN} for a higher one"
