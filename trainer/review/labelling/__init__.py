"""`kcnn label`: a local web page for labelling images, the CSV behind it, and the choice of what to show next."""
