"""One module or package for each file format, behind `base.Format`."""
