// Preloaded, it plays a node whose file system grants locks without asking the other nodes.

extern "C" int flock(int /*file*/, int /*operation*/) { return 0; }
