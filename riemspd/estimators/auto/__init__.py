"""Estimators that find out for themselves what in the trials carries the label.

Trials become cosine coefficients (``passband``), then covariances of several kinds, recentred by
domain (``features``), then the features of each view (``views``, ``focused``). Every view gets
ridge regressions (``ridge``) on inner folds (``folds``), whose held-out outputs are combined
(``stack``).
"""
