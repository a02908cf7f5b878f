package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/multicluster-controlplane/controlplane/pkg/backup"
	"github.com/multicluster-controlplane/controlplane/pkg/config"
	"github.com/multicluster-controlplane/controlplane/pkg/logging"
	"github.com/multicluster-controlplane/controlplane/pkg/server"
)

type restoreFlags struct {
	dataDir, configDir string
	force              bool
}

func newRestoreCommand() *cobra.Command {
	var f restoreFlags
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a hub's database from a backup",
		Long: `Make a hub's database from a backup or a snapshot, or with - from standard input.
The whole file is verified first. The target is a data directory with no hub running on it,
or external etcd if ocmconfig.yaml names one. Start the hub afterwards.`,
		Example: `  controlplane restore hub.backup --data-dir /var/lib/controlplane
  controlplane restore hub.backup --controlplane-config-dir /etc/controlplane`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	cmd.Flags().StringVar(&f.dataDir, "data-dir", "", "Directory to restore into (default as for the server)")
	cmd.Flags().StringVar(&f.configDir, "controlplane-config-dir", "", "Directory that holds the hub's ocmconfig.yaml")
	cmd.Flags().BoolVar(&f.force, "force", false, "Replace the database of the data directory, and keep the old one beside it")
	return cmd
}

func (f restoreFlags) run(cmd *cobra.Command, path string) error {
	logging.Setup(cmd.ErrOrStderr(), 0)
	file, err := loadConfig(f.configDir)
	if err != nil {
		return err
	}
	opts := server.RestoreOptions{DataDir: cmp.Or(config.DataDir(f.dataDir), file.DataDirectory, config.DefaultDataDir()), Etcd: file.Etcd, Force: f.force}
	target, start := string(opts.DataDir), "--data-dir "+string(opts.DataDir)
	if opts.Etcd.External() {
		if f.force {
			return errors.New("--force is for a data directory; in external etcd, restore under an etcd.prefix that is empty")
		}
		target, start = "etcd, under "+opts.Etcd.KeyPrefix(), "--controlplane-config-dir "+cmp.Or(f.configDir, defaultConfigDir)
	}

	source, size, err := openBackup(cmd.InOrStdin(), path)
	if err != nil {
		return err
	}
	if closer, ok := source.(io.Closer); ok {
		defer func() { _ = closer.Close() }()
	}
	archive, err := backup.Open(source, size)
	if err != nil {
		return fmt.Errorf("%s: %w; nothing was written", path, err)
	}
	movedTo, err := server.Restore(cmd.Context(), archive, opts)
	if movedTo != "" {
		cmd.PrintErrf("The earlier database is in %s; delete it once you no longer need it.\n", movedTo)
	}
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "Restored %d records, as of %s, into %s.\nStart the hub under a name that its agents use: controlplane server %s --external-hostname NAME\n",
		archive.Count, archive.Created.Format(time.RFC3339), target, start)
	return err
}

// openBackup holds a pipe's content in memory, as it is read more than once.
func openBackup(stdin io.Reader, path string) (io.ReaderAt, int64, error) {
	var data []byte
	var err error
	if path == "-" {
		data, err = io.ReadAll(stdin)
	} else if info, statErr := os.Stat(path); statErr == nil && info.Mode().IsRegular() {
		file, err := os.Open(path)
		return file, info.Size(), err
	} else {
		data, err = os.ReadFile(path)
	}
	return bytes.NewReader(data), int64(len(data)), err
}
