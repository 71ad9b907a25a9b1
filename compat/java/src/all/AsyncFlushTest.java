package compat;

import org.junit.jupiter.api.Tag;

/** Sending works the same when replies do not wait for the disk. */
@Tag("async-flush")
class AsyncFlushTest extends SendTest {}
