#compdef portero
# Commands and options are read from --help, so they cannot go stale.

local program=$words[1] command=$words[2]
local -i dashes=$words[(i)--]
local -a found

if (( dashes < CURRENT )); then
    shift $dashes words
    (( CURRENT -= dashes ))
    _normal
elif (( CURRENT == 2 )) || [[ $command == help ]]; then
    found=(${(f)"$($program --help | sed -n 's/^  \([a-z]\+\)  */\1:/p')"})
    _describe command found
elif [[ $words[CURRENT-1] == --profile ]]; then
    found=(${program:c:A:h:h}/share/portero/profiles/*.json(N:t:r) ~/.config/portero/profiles/*.json(N:t:r))
    compadd -- default ${found%.grant}
elif [[ $PREFIX == -* ]]; then
    compadd -- $($program help $command 2>/dev/null | grep -oE -- '--[a-z][a-z-]*')
else
    (( CURRENT == 3 )) && found=($($program help $command 2>/dev/null |
        sed -nE "s/^(Usage:)? +portero $command ([a-z.]+)( .*)?\$/\\2/p"))
    compadd -a found || _files
fi
