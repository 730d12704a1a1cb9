"""A GraphDef arranged for questions and for edits, and the table of what each op is."""
