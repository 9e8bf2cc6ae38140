# Marks the index entries outside the workspace as skip-worktree. See skip_worktree.rs.
# Usage: bash -c SCRIPT copy|lend WORKSPACE
set -eo pipefail
index=$GIT_DIR/index
set -- ":(exclude,literal)$1"
git() {
    timeout 60 git -c safe.directory='*' -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.splitIndex=false "$@"
}
tagged() { git ls-files -z -t -- "${@:2}" | sed -zn "s/^$1 //p"; }
# Git tells by the age of the index which files it must compare by content, so the copy keeps that age.
mark_copy() {
    rm -f "$1" "$1.lock"
    cp "$index" "$1"
    GIT_INDEX_FILE=$1 git update-index "$2" -z --stdin </sandbox/notes/paths
    touch -r "$index" "$1"
}
mark() {
    [ -s /sandbox/notes/paths ] || return 0
    mark_copy "$index.progent" "$1"
    mv -T "$index.progent" "$index"
}
lock() { (set -C && : >"$index.lock") 2>/dev/null; }

if [ "$0" = copy ]; then
    tagged H "$@" >/sandbox/notes/paths
    mark_copy /sandbox/index/index --skip-worktree
    exit
fi

lock || { echo "$index.lock exists, so another git may be running; if none is, the user can remove that file" >&2; exit 1; }
trap 'rm -f "$index.lock"' EXIT
tagged S >/sandbox/notes/persons
tagged H "$@" >/sandbox/notes/paths
mark --skip-worktree
before=$(git ls-files -s -- "$@" | sha256sum)
rm "$index.lock"
patterns=$GIT_DIR/info/sparse-checkout
give_back() {
    [ -s "$patterns" ] || rm -f "$patterns"
    # A git that was killed leaves its lock behind, and the marks must go all the same.
    if lock || { sleep 1 && lock; }; then trap 'rm -f "$index.lock"' EXIT; else trap - EXIT; fi
    tagged S "$@" | comm -z -23 - /sandbox/notes/persons >/sandbox/notes/paths
    mark --no-skip-worktree
    [ "$before" = "$(git ls-files -s -- "$@" | sha256sum)" ] || echo changed
}
trap - EXIT
trap '' PIPE
# A sparse checkout would clear the marks that the person has set.
if [ ! -s /sandbox/notes/persons ] && [ ! -s "$patterns" ] && mkdir -p "$GIT_DIR/info" && touch "$patterns"; then
    echo sparse || true
else
    echo marked || true
fi
read -r || true
give_back "$@"
