"""Find the torch release at which a finding comes or goes."""
