"""The primitives behind ``linalg``, and the back ends that provide them."""
