# Completion for portero. Commands and options are read from --help, so they cannot go stale.

function __portero_words
    set -l words (commandline -opc)
    if set -l dashes (contains -i -- -- $words)
        set -e words[1..$dashes]
        complete -C (string join ' ' -- (string escape -- $words) (commandline -ct))
    else if test (count $words) -eq 1; or test "$words[2]" = help
        $words[1] --help | string replace -rf '^  ([a-z]+) +' '$1'\t
    else if test "$words[-1]" = --profile
        set -l prefix (dirname (realpath (command -s $words[1])))/..
        set -l files $prefix/share/portero/profiles/*.json ~/.config/portero/profiles/*.json
        string replace -r '^.*/(.*?)(\.grant)?\.json$' '$1' -- default $files
    else if string match -q -- '-*' (commandline -ct)
        $words[1] help $words[2] 2>/dev/null | string match -ra -- '--[a-z][a-z-]*'
    else if test (count $words) -eq 2
        $words[1] help $words[2] 2>/dev/null |
            string replace -rf '^(?:Usage:)? +portero [a-z]+ ([a-z.]+)(?: .*)?$' '$1'
    end
end

complete -c portero -a '(__portero_words)'
complete -c portero -n __fish_is_first_arg -f
