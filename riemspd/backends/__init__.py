"""The primitives behind ``linalg``, and the back ends that provide them.

``primitives`` declares them, ``table`` chooses a back end for each call, and ``tolerances`` holds
the bounds that all back ends share.
"""
