# Completion for portero. Commands and options are read from --help, so they cannot go stale.
# shellcheck shell=bash

_portero_profiles() {
    local shipped
    shipped=$(dirname "$(realpath "$(command -v "$1")")")/../share/portero/profiles
    echo default
    find -L "$shipped" ~/.config/portero/profiles -maxdepth 1 -printf '%f\n' |
        sed -nE 's/^([A-Za-z0-9_][A-Za-z0-9._-]*)\.json$/\1/p' | sed 's/\.grant$//' | sort -u
}

_portero_words() {
    local program=${COMP_WORDS[0]} command=${COMP_WORDS[1]} current=$1
    if ((COMP_CWORD == 1)) || [[ $command == help ]]; then
        "$program" --help | sed -n 's/^  \([a-z]\+\) .*/\1/p'
    elif [[ ${COMP_WORDS[COMP_CWORD - 1]} == --profile ]]; then
        _portero_profiles "$program"
    elif [[ $current == -* ]]; then
        "$program" help "$command" | grep -oE -- '--[a-z][a-z-]*' | sort -u
    elif ((COMP_CWORD == 2)); then
        "$program" help "$command" | sed -nE "s/^(Usage:)? +portero $command ([a-z.]+)( .*)?$/\2/p"
    fi 2>/dev/null
}

_portero() {
    local current=${COMP_WORDS[COMP_CWORD]} at
    for ((at = 2; at < COMP_CWORD; at++)); do
        if [[ ${COMP_WORDS[at]} == -- ]]; then
            if declare -F _command_offset >/dev/null; then
                _command_offset $((at + 1))
            fi
            return
        fi
    done
    mapfile -t COMPREPLY < <(compgen -W "$(_portero_words "$current")" -- "$current")
}

complete -o default -F _portero portero
