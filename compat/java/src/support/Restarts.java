package compat;

import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.parallel.Isolated;

/** Marks a class whose scenarios stop or kill the server. They get their own, and run one at a time. */
@Retention(RetentionPolicy.RUNTIME)
@Tag("restarts")
@Isolated
@interface Restarts {}
