# The environment that all later steps share.

make install
