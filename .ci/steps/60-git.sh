# What is committed installs from a git URL.

source .ci/lib.sh
make install
git init --quiet --bare "$scratch/tfarchive.git"
git -C "$scratch/tfarchive.git" fetch --quiet --depth 1 "$checkout" HEAD:refs/heads/ci
install_and_ingest "git+file://$scratch/tfarchive.git@ci"
