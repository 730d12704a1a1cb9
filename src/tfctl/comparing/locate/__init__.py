"""`diff --run --locate`: the first tensor where two models part."""
