"""Why a decision is fragile: the real edges and the features on which it hangs."""
