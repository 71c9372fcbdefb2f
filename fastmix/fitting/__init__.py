"""The EM loop, its starts and its updates. Control flow lives here, in plain Python."""
