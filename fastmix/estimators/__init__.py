"""scikit-learn classes. They validate, call `fitting`, and expose attributes."""
