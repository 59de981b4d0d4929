"""What every package needs: errors, configs, storage, text, devices and limits."""
