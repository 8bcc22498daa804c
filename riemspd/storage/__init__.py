"""Keeping models and fitted estimators in files that load without running any code of theirs."""

from riemspd.storage.archive import load, save

__all__ = ["load", "save"]
