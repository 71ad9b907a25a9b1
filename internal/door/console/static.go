package console

import (
	"bytes"
	"embed"
	"fmt"
	"net/http"
	"time"

	"github.com/cespare/xxhash/v2"
)

//go:embed static
var assets embed.FS

// static has browsers ask each time whether a file has changed, so that an upgrade shows at once.
func static() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := r.PathValue("file")
		content, err := assets.ReadFile("static/" + name)
		if err != nil {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Cache-Control", "no-cache")
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, xxhash.Sum64(content)))
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	})
}
