"""Sources that have only named columns: tables, archives of arrays, and folders of pictures."""
