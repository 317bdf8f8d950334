"""Read and edit a graph in whichever form it comes."""
