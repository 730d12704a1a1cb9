"""Reading, recognising and safely writing files. Nothing here knows TensorFlow's runtime."""
