"""The stage that chooses the teacher and the plan, from the user's settings and from measurements on the data."""
