"""Heritage restores damaged murals and embroidery. See docs/api.md.

`__init__.pyi` lists the public names. Each is imported on first use, so that `--help` is fast and training runs
where libvips is not installed.
"""

import lazy_loader

__version__ = "0.8.1"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
