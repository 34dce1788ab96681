"""The kubelet's gRPC messages and services, generated from the `.proto` files here.

They are generated with an old compiler, so that they work with protobuf 4.22 and every later
version. After a change, run this in the repository's root, with grpcio-tools 1.54:

    python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. --grpc_python_out=. \\
        jupyter_gpufrac/kubernetes/stubs/*.proto
"""
