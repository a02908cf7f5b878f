package cli

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/multicluster-controlplane/controlplane/pkg/backup"
	"github.com/multicluster-controlplane/controlplane/pkg/etcd"
)

func newBackupCommand() *cobra.Command {
	var flags clientFlags
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save a running hub's data and keys in one file",
		Long: `Save a running hub's data and keys in one file, or with - to standard output.
Whoever can read the file can act as the hub and as its administrator.
An earlier backup at that path is replaced only by a complete new one.`,
		Example: "  controlplane backup hub.backup\n  controlplane backup - | gpg --encrypt -r ops > hub.backup.gpg",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			hub, err := flags.operations()
			if err != nil {
				return err
			}
			var size int64
			save := func(out io.Writer) (err error) {
				size, err = hub.Backup(cmd.Context(), out)
				return err
			}
			path := args[0]
			if path == "-" {
				return save(cmd.OutOrStdout())
			}
			if err := checkBackupTarget(path); err != nil {
				return err
			}
			if err := backup.WriteFile(path, save); err != nil {
				return fmt.Errorf("back up to %s: %w", path, err)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Saved %s (%s). It holds the hub's keys: keep it private, and off this machine.\n", path, etcd.FormatSize(size))
			return err
		},
	}
	flags.addTo(cmd)
	return cmd
}

// checkBackupTarget keeps a slip from replacing a device, or a file of another kind.
func checkBackupTarget(path string) error {
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > 0 && !backup.LooksLikeArchive(path)) {
		return fmt.Errorf("%s exists and is not a backup, so it was left alone: name a new file, or - for standard output", path)
	}
	return nil
}
