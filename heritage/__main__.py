import sys
from pathlib import Path

# `python -m` searches the working directory first, where a user's eval.py would shadow the package `eval`.
# It stays on the path, last, for the modules that an --add file imports.
_ROOT = Path(__file__).resolve().parents[1]
if not sys.flags.safe_path and Path(sys.path[0]).resolve() != _ROOT:
    sys.path += [str(_ROOT), sys.path.pop(0)]

from heritage.cli import main  # noqa: E402

sys.exit(main())
