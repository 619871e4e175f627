"""What runs in the pods of a replica that spans nodes. It starts their engines together, and stops them together.

Each engine waits at a gate, which its own pod's runtime keeps. A follower whose engine waits connects to rank 0, which
opens all gates once every rank is there. A connection lasts as long as the engine behind it, so closing one is the only
way to say "stop", and a process that dies says it too. The kubelet restarts the stopped engines, and they wait again.
None of this needs the operator.
"""
