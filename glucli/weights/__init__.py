"""Weight values, with NumPy: decoding, scanning and comparing them."""
