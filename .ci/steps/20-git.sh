# What is committed installs from a git URL.

source .ci/lib.sh
make install

# A new repository, since the checkout may be shallow: pip's partial clone of a shallow local
# repository fetches without end.
repository="$scratch/tfarchive"
git init --quiet "$repository"
git archive HEAD | tar -x -C "$repository"
git -C "$repository" config uploadpack.allowFilter true
git -C "$repository" add --all --force
git -C "$repository" -c user.name=ci -c user.email=ci@localhost commit --quiet --no-gpg-sign -m HEAD
install_and_ingest "git+file://$repository"
