"""Where the `glu` process starts."""

import gc


def main() -> None:
    # A run makes few cycles, and searching for them, among the imports and at exit above all, is
    # a quarter of its time.
    gc.set_threshold(500_000)
    from glucli.cli import app

    try:
        app.main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
