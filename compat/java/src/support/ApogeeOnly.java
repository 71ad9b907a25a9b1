package compat;

import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import org.junit.jupiter.api.condition.EnabledIfSystemProperty;

/** Marks a scenario in which Apogee is deliberately better, and leaves it out against RocketMQ. */
@Retention(RetentionPolicy.RUNTIME)
@EnabledIfSystemProperty(named = "compat.server", matches = "apogee", disabledReason = "Apogee only")
@interface ApogeeOnly {
    /** What RocketMQ does instead. */
    String value();
}
