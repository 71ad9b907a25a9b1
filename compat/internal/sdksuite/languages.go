package sdksuite

import (
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/apogee/apogee/compat/internal/harness"
)

// Every suite runs in its own directory, beside these.
const pythonDir, nodeDir = "../python/", "../node/"

var venv = sync.OnceValues(func() (string, error) {
	tool := Tool{Needs: "Python 3.10 or later, with venv"}
	interpreter, err := tool.Run("", "python3", "-c", "import sys; print(sys.executable, sys.version)")
	if err != nil {
		return "", err
	}
	return Install("python", interpreter, []string{pythonDir + "requirements.txt"}, func(dir string) error {
		_, err := tool.Run("", "python3", "-m", "venv", dir)
		if err == nil {
			_, err = tool.Run(dir, filepath.Join(dir, "bin", "python"), "-m", "pip", "install", "--quiet", "--no-deps", "-r", "requirements.txt")
		}
		return err
	})
})

// Python returns an interpreter that has the SDK. Its Env holds only what that needs.
func Python(t *testing.T, args ...string) *exec.Cmd {
	dir, err := venv()
	must(t, err)
	cmd := harness.Command(filepath.Join(dir, "bin", "python"), args...)
	// The path is for sitecustomize.py.
	cmd.Env = []string{"PYTHONPATH=" + pythonDir, "PYTHONDONTWRITEBYTECODE=1", "PYTHONUNBUFFERED=1"}
	return cmd
}

var nodeTool = Tool{Needs: "Node.js 18.19 or later and npm"}

// A version manager's stand-in for node would look for it under the home directory, which tests replace.
var nodeBinary = sync.OnceValues(func() (string, error) { return nodeTool.Run("", "node", "-p", "process.execPath") })

var nodePackages = sync.OnceValues(func() (string, error) {
	node, err := nodeBinary()
	if err != nil {
		return "", err
	}
	return Install("node", node, []string{nodeDir + "package.json", nodeDir + "package-lock.json"}, func(dir string) error {
		_, err := nodeTool.Run(dir, "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
		return err
	})
})

// Node is [Python] for Node.js.
func Node(t *testing.T, args ...string) *exec.Cmd {
	dir, err := nodePackages()
	must(t, err)
	node, _ := nodeBinary() // nodePackages has checked it
	cmd := harness.Command(node, args...)
	cmd.Env = []string{"NODE_PATH=" + filepath.Join(dir, "node_modules")}
	return cmd
}
