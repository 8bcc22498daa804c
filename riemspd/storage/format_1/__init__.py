"""The converter for files in format 1, which release 0.2.0 wrote.

Those files name private classes of that release, and give most of their fields by position.
``reader`` reads each as plain data, and ``fitted`` turns that into today's fitted attributes.
"""

from riemspd.storage.format_1.reader import Format1Reader

__all__ = ["Format1Reader"]
