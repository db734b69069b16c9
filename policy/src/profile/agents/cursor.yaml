# Cursor's command-line agent
programs: [agent, cursor-agent]
installed_in: [~/.local/share/cursor-agent]
domains: ["*.cursor.sh"]
keys: {CURSOR_API_KEY: [api2.cursor.sh, api.cursor.com]}
skip_flag: --yolo
login_advice: log in outside first, with `agent login`
# Its settings are in the second folder if XDG_CONFIG_HOME is set. On Linux its login is always there.
state:
  - folder: ~/.cursor
    variable: CURSOR_CONFIG_DIR
    login: [auth.json]
    locks: []
    shared: [chats/]
    # It notes in projects which folders and MCP servers are trusted. The SDK keeps its key in sdk.
    private: [projects, sdk, statsig-cache.json]
    protected: [commands/, rules/, skills/, argv.json, sandbox.json, worktrees]
    settings:
      cli-config.json:
        harmless:
          [version, model, selectedModel, modelParameters, maxMode, hasChangedDefaultModel, editor.vimMode, display, hints,
           authInfo]
        bookkeeping: [privacyCache, modelSelectionHistory]
        set: {sandbox.mode: null}
  - folder: ~/.config/cursor
    login: [auth.json]
    locks: []
    shared: [chats]
    private: [projects, statsig-cache.json]
    settings:
      cli-config.json:
        harmless:
          [version, model, selectedModel, modelParameters, maxMode, hasChangedDefaultModel, editor.vimMode, display, hints,
           authInfo]
        bookkeeping: [privacyCache, modelSelectionHistory]
        set: {sandbox.mode: null}
