package compat;

import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import org.junit.jupiter.api.Tag;

/** Marks a class whose scenarios share a server on which delay level 2 is 5 s, the last 2 s and the others 1 s. */
@Retention(RetentionPolicy.RUNTIME)
@Tag("features")
@interface Feature {}
