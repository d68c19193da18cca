/* The names that every grant keeps read-only: what an agent, an editor, a shell or git on the host
 * loads and obeys by itself, without a person's running it. Source and build files are not among
 * them, nor are AGENTS.md and its like, which agents are asked to edit and a diff shows.
 * Every rule is compiled as a run starts, so plain names share one, as {a,b}. */
#include "broker/launcher/grant/protected.h"

#include <stddef.h>

const char *const builtin_protect[] = {
    "*.grant.json",

    /* Version control, and the managers of its hooks. */
    "**/.git/hooks",
    "**/.git/config",
    "**/.git/config.worktree",
    "**/.git/commondir",
    "**/.git/modules/**/hooks",
    "**/.git/modules/**/config",
    "**/.git/modules/**/config.worktree",
    "**/.git/modules/**/commondir",
    "**/.git/modules/**/gitdir",
    "**/.git/worktrees/*/config.worktree",
    "**/.git/worktrees/*/commondir",
    "**/.git/worktrees/*/gitdir",
    "**/.git/worktrees/*/modules/**/hooks",
    "**/.git/worktrees/*/modules/**/config",
    ".gitconfig",
    "{.gitmodules,.lfsconfig,.hgrc,.githooks,.husky,.overcommit.yml,prek.toml}",
    "**/.hg/hgrc",
    "**/.jj/repo/config.toml",
    ".huskyrc*",
    ".lefthook*",
    "lefthook*.y*ml",
    "lefthook*.toml",
    "lefthook*.json",
    "lefthook*.jsonc",
    ".lintstagedrc*",
    "lint-staged.config.*js",
    "lint-staged.config.*ts",
    ".pre-commit-config.y*ml",

    /* Claude Code. Its worktrees, plans and memories lie beside these, and stay writable. */
    ".mcp.json",
    ".claude.json",
    "{CLAUDE.local.md,.worktreeinclude}",
    "**/.claude/settings*.json",
    "**/.claude/agents",
    "**/.claude/commands",
    "**/.claude/hooks",
    "**/.claude/skills",
    "**/.claude/{CLAUDE.md,AGENTS.md,launch.json,loop.md,output-styles,plugins,routines,rules}",
    "**/.claude/{scheduled_tasks.json,shell-snapshots,workflows}",

    /* Codex, and the folder that several agents share. */
    "AGENTS.override.md",
    "**/.codex/{AGENTS.md,agents,environments,hooks,plugins,prompts,skills}",
    "**/.codex/*config.toml",
    "**/.codex/hooks.json",
    "**/.codex/rules",
    "**/.agents/{plugins,rules,skills,workflows}",

    /* Gemini CLI. */
    "**/.gemini/settings.json",
    "**/.gemini/{GEMINI.md,agents,commands,extensions,hooks,policies,sandbox.Dockerfile}",
    "**/.gemini/{sandbox.bashrc,skills,system.md}",
    "**/.gemini/trusted*.json",

    /* Copilot. Workflows run at GitHub, and stay writable. */
    ".copilot",
    "**/.github/{agents,copilot,copilot-instructions.md,extensions,hooks,instructions}",
    "**/.github/{lsp.json,mcp.json,prompts,skills}",

    /* Cursor. Naming its folder in a scope still leaves its servers and hooks protected. */
    "{.cursor,.cursorrules}",
    "**/.cursor/mcp.json",
    "**/.cursor/hooks.json",

    /* Other agents. */
    "{.aider.conf.yml,.amazonq,.clinerules,.continue,.crush.json,crush.json,.factory,.junie}",
    "{.kilocode,.opencode,opencode.json,opencode.jsonc,.qwen,.roo,.roomodes}",
    "{.windsurf,.windsurfrules}",
    "**/.kiro/{agents,hooks,settings,steering}",

    /* Editors and debuggers. */
    "**/.vscode/{extensions,launch.json}",
    "**/.vscode/mcp.json",
    "**/.vscode/settings.json",
    "**/.vscode/tasks.json",
    "*.code-workspace",
    "{.devcontainer,.devcontainer.json,.idea,.zed,.helix,.exrc,.vimrc,.nvimrc,.nvim.lua}",
    "*.run.xml",
    "{.lazy.lua,.dir-locals.el,.dir-locals-2.el,.gdbinit,.lldbinit}",

    /* Shells, what they load on entering a folder, and the tools that agents call. */
    ".profile",
    ".bashrc",
    ".bash_profile",
    ".bash_login",
    ".bash_logout",
    ".bash_aliases",
    ".zshrc",
    ".zshenv",
    ".zprofile",
    ".zlogin",
    ".zlogout",
    "{.bashrc.d,.bash_completion,.cshrc,.tcshrc,.kshrc,.inputrc,.tmux.conf}",
    "{.xprofile,.xinitrc,.xsessionrc}",
    ".envrc",
    "{.envrc.local,.envrc.private,.direnvrc,mise.toml,mise.local.toml}",
    ".mise*",
    "**/.config/mise",
    "**/.config/mise*.toml",
    "{.ripgreprc,.curlrc,.wgetrc}",

    /* From the home folder, which finds them where a link leads too. */
    "~/.config/Code/User",
    "~/.config/Cursor/User",
    "~/.config/JetBrains",
    "~/.config/autostart",
    "~/.config/direnv",
    "~/.config/environment.d",
    "~/.config/fish",
    "~/.config/git",
    "~/.config/nvim",
    "~/.config/opencode",
    "~/.config/systemd",
    "~/.config/tmux",
    "~/.config/zed",
    "~/.emacs",
    "~/.emacs.d",
    "~/.local/share/applications",
    "~/.local/share/direnv",
    "~/.local/share/systemd",
    "~/.oh-my-zsh",
    "~/.vim",
    NULL,
};
