# Cursor's command-line agent
programs: [agent, cursor-agent]
installed_in: [~/.local/share/cursor-agent]
domains: ["*.cursor.sh"]
keys: {CURSOR_API_KEY: [api2.cursor.sh, api.cursor.com]}
skip_flag: --yolo
login_advice: log in outside first, with `agent login`
# Cursor keeps its settings in the second folder if XDG_CONFIG_HOME is set. On Linux, the login is always in the second.
state:
  - folder: ~/.cursor
    variable: CURSOR_CONFIG_DIR
    login: [auth.json]
    locks: []
    shared: [chats/]
    # `projects` records which folders and MCP servers are trusted, and `sdk` holds the SDK's key.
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
