#!/bin/sh
# Builds control_loop.cc into a folder: `sh build_control_loop.sh FOLDER`.
# On Debian: apt install g++ pkg-config libgrpc++-dev protobuf-compiler-grpc
set -eu
here=$(dirname "$0")
out=$1
mkdir -p "$out"
protoc -I "$here/../proto" --cpp_out="$out" --grpc_out="$out" \
    --plugin=protoc-gen-grpc="$(command -v grpc_cpp_plugin)" sonolock/v1/tracking.proto
# One translation unit, so that gRPC's headers are read once.
g++ -std=c++17 -I "$out" -o "$out/control_loop" \
    -include sonolock/v1/tracking.pb.cc -include sonolock/v1/tracking.grpc.pb.cc \
    "$here/control_loop.cc" $(pkg-config --cflags --libs grpc++ protobuf)
