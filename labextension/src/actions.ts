/** What the panel's buttons and the palette's commands do. A refusal is shown, never thrown. */
import { Dialog, Notification, showDialog } from '@jupyterlab/apputils';
import { PageConfig } from '@jupyterlab/coreutils';

import { labelOf } from './jobWords';
import { Model } from './model';
import { trans } from './translation';
import { IJob, IJobArray } from './wire';

/** This JupyterLab is on a laptop, and its jobs and their files are on a hub. */
export const RUNS_ON_A_HUB = PageConfig.getOption('gpufracOnAHub') === 'true';

export class Actions {
  constructor(
    private model: Model,
    private openFile: (path: string) => void
  ) {}

  /** With no kernel, the whole server. */
  park(kernel_id?: string): void {
    void this.post('park', { kernel_id });
  }

  resume(kernel_id?: string): void {
    void this.post('resume', { kernel_id });
  }

  toggleKeep(): void {
    const seconds = this.model.state?.claim?.kept_until ? 0 : 60 * this.model.settings.keepMinutes;
    void this.post('keep', { seconds });
  }

  async cancel(job: IJob | IJobArray): Promise<void> {
    const isArray = 'counts' in job;
    const { button } = await showDialog({
      title: isArray ? trans.__('Cancel array %1?', job.id) : trans.__('Cancel job %1?', labelOf(job)),
      body: job.name,
      buttons: [
        Dialog.cancelButton({ label: trans.__('Do not cancel') }),
        Dialog.warnButton({ label: isArray ? trans.__('Cancel its jobs') : trans.__('Cancel the job') })
      ]
    });
    if (button.accept) {
      await this.post(`jobs/${job.id}/cancel`, {});
    }
  }

  rerun(id: string): void {
    void this.post(`jobs/${id}/rerun`, {});
  }

  /** The path of a job's notebook as this server knows it, if it is among the server's files. */
  outputOf(job: IJob): string | null {
    const root = this.model.state?.root?.replace(/\/?$/, '/');
    return root && !RUNS_ON_A_HUB && job.output?.startsWith(root) ? job.output.slice(root.length) : null;
  }

  openOutput(job: IJob): void {
    this.openFile(this.outputOf(job) ?? '');
  }

  private async post(route: string, body: object): Promise<void> {
    try {
      await this.model.request(route, body);
    } catch (error) {
      notify((error as Error).message, 'error');
    }
  }
}

/** JupyterLab shows a notification's text as text. */
export function notify(message: string, type: Notification.TypeOptions): string {
  return Notification.emit(message, type, { autoClose: 10000 });
}
