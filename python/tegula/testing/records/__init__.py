"""Every `Record` that a module of this folder holds as a global is found by `load_records`."""
