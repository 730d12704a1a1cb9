"""TensorFlow's C API and protocol buffers, without `import tensorflow`."""
