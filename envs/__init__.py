"""Images as glimpse tasks. Importing this package registers the Gymnasium ids."""

import lazy_loader

from .registry import register_environments

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_environments()
