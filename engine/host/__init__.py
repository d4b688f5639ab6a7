"""The ways into the engine: the command line, the plugin's server, and the dispatch of a job."""
