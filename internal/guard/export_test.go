package guard

import "time"

func SetPatience(d time.Duration) { patience = d }
