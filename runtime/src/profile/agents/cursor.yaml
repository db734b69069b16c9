# Cursor's command-line agent
programs: [agent, cursor-agent]
installed_in: [~/.local/share/cursor-agent]
domains: ["*.cursor.sh"]
keys: {CURSOR_API_KEY: api2.cursor.sh}
skip_flag: --yolo
login_advice: log in outside first, with `agent login`
writable: [~/.config/cursor]
state:
  folder: ~/.cursor
  variable: CURSOR_CONFIG_DIR
  shared: [chats/]
  # It notes here which folders and MCP servers are trusted.
  private: [projects]
  protected: [commands/, rules/, skills/, argv.json, worktrees]
  settings:
    cli-config.json:
      harmless: [version, model, hasChangedDefaultModel, editor.vimMode, authInfo, privacyCache]
      set: {sandbox.mode: null}
