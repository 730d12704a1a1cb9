"""Keras files: read with h5py, vetted, and exported by Keras itself in a child process."""
