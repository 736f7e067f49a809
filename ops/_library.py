"""The library that holds every built-in operator."""

from dispatch import Library

library = Library("ops")
define = library.define
