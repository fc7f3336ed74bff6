"""The commands. Each imports the library only inside its function, so that the help starts quickly."""
