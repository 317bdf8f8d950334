"""The three phases of SAGMAN: points, manifolds, and the distortion between manifolds."""
